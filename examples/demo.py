"""One question, answered from chunks read alone and from chunks read with their documents."""

import sys
from pathlib import Path

from latechunk import Embedder, similarity

QUESTION = "How many people live in Marrow Ford?"

embedder = Embedder.load(sys.argv[1])
paths = sorted((Path(__file__).parent / "documents").glob("*.md"))
documents = [path.read_text(encoding="utf-8").strip().split("\n\n") for path in paths]
(query,) = embedder.embed_queries([QUESTION])

print(f"\n{QUESTION}")
for context, heading in (("none", "Each chunk alone"), ("late", "Each chunk with its document")):
    hits = [
        (score, path.stem, chunk)
        for path, result in zip(paths, embedder.embed(documents, context=context), strict=True)
        for score, chunk in zip(similarity(query, result.vectors), result.chunks, strict=True)
    ]
    print(f"\n{heading} (context={context!r})")
    for score, name, chunk in sorted(hits, reverse=True)[:3]:
        print(f"  {score:.3f}  {name:<12} {chunk}")
