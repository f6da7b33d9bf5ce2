"""Embeds with the `cuda` back end in Triton's interpreter: BUNDLE PRECISION, documents on standard input."""

import json
import sys

sys.modules.update(dict.fromkeys(["cuda", "nvmath", "onnxruntime", "llvmlite"]))  # importing them fails

from latechunk import Document, Embedder  # noqa: E402

embedder = Embedder.load(sys.argv[1], "cuda", sys.argv[2] or None)
documents = [Document.from_chunks(chunks) for chunks in json.load(sys.stdin)]
results = {
    "float32": [result.vectors for result in embedder.embed(documents, context="late")],
    "int8": [embedder.embed(documents[:1], context="late", dtype="int8", dimensions=8, window=48)[0].vectors],
    "queries": [embedder.embed_queries(["When is barley planted?"])],
}
assert "torch" not in sys.modules
json.dump({name: [row for rows in parts for row in rows.tolist()] for name, parts in results.items()}, sys.stdout)
