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
