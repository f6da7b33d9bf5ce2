"""Texts written for this project, used for probes and as the default input of `verify`."""

ENGLISH = """Marrow Ford lies where the Ansel river leaves the hills. It was founded in 1742 by salt carriers, \
who needed a place to rest their mules. Its population is 38,400.

The river floods the lower fields every spring. It drops silt there, and the farmers plant barley once the \
water is gone. By autumn the channel is narrow enough to wade across, and nobody remembers a year in which it was not.

The town's one bridge has nine stone arches. Engineers closed it in 1998, after finding that the third pier had \
shifted by 41 mm, and opened it again two winters later. The repair cost more than the school and the library \
together, which is still brought up at every council meeting.

Visitors mostly come for the eel market. It is held on the first Saturday of the month, rain or shine, and the \
stalls are usually empty by ten o'clock. Those who arrive late are sent to the bakery instead."""

CHINESE = "青石镇位于两条河流的交汇处，建于明朝末年。它的人口约为三万二千人。镇上最有名的是一座九孔石桥，每年春天都有很多游客前来参观。"
ARABIC = "تقع بلدة عين الصفا عند سفح الجبل، وقد أسسها تجار الملح قبل ثلاثة قرون. يبلغ عدد سكانها اثني عشر ألف نسمة. هل تعرف أنَّ سوقها يُقام كل يوم خميس؟"
HINDI = "नीलपुर गाँव नदी के किनारे बसा है। इसकी आबादी लगभग आठ हज़ार है। हर साल बरसात में नदी खेतों तक आ जाती है, और किसान पानी उतरने के बाद धान बोते हैं।"
CODE = 'def area(radius: float) -> float:\n    """[SEP] <|endoftext|> </s>"""\n    return 3.14159 * radius ** 2  # cafe\u0301 👩🏽‍💻\n'

DOCUMENTS = [ENGLISH, CHINESE, ARABIC, HINDI, CODE, "a"]
QUERIES = ["How many people live in Marrow Ford?", "青石镇有多少人？", "متى يقام السوق؟", "किसान क्या बोते हैं?", "a"]

# For the int8 channel factors only. No check of fidelity uses these.
CALIBRATION = [
    "Results. Of the 412 samples collected between May and October, 57 (13.8%) were positive by PCR, and sequencing placed most of them in two lineages [4, 11]. Viral load fell with age (p < 0.01), although the confidence interval was wide. These findings suggest that earlier estimates of transmission were too low.\n\nTable 2: mean ± SD, n = 57.",
    "\"You can't keep it,\" said the miller's wife, but the boy had already named the fox. That night he dreamed of a king with no shoes, and woke to find the door open and snow on the floor. What would you have done? He put on his coat and followed the tracks.",
    "The supplier shall give thirty (30) days' written notice of any change in price. Revenue rose 7% to $1.2 billion, driven by subscriptions; operating margin was flat.\n- Restart the service\n- Check https://example.org/status\n\nSELECT name FROM users WHERE id = 3;",
    "Der Zug nach München hatte zwanzig Minuten Verspätung. Il pleuvait déjà quand nous sommes arrivés. Вечером мы долго гуляли по набережной. 明日の会議は午後三時からです。",
    "研究人员发现，这种材料在低温下的导电性能明显提高。 أعلنت الوزارة عن خطة جديدة لتطوير المدارس. सरकार ने नई शिक्षा नीति की घोषणा की।",
    "how long does it take to boil an egg",
]
