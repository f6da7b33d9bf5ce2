"""int8 chunk vectors in embedded LanceDB: python examples/lancedb_int8.py MODEL "a question"

LanceDB measures cosine on floats only. float16 holds every int8 value exactly, so the scores are the
int8 vectors' own.
"""

import sys
import tempfile
from pathlib import Path

import lancedb
import numpy as np
import pyarrow as pa

from latechunk import Embedder

embedder = Embedder.load(sys.argv[1])
paths = sorted((Path(__file__).parent / "documents").glob("*.md"))
results = embedder.embed([path.read_text(encoding="utf-8").strip().split("\n\n") for path in paths], dtype="int8")
vectors = np.concatenate([result.vectors for result in results]).astype(np.float16)
rows = {
    "document": [path.stem for path, result in zip(paths, results, strict=True) for _ in result.chunks],
    "text": [chunk for result in results for chunk in result.chunks],
    "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), embedder.dimensions),
}

with tempfile.TemporaryDirectory() as folder:
    table = lancedb.connect(folder).create_table("chunks", pa.table(rows))
    (query,) = embedder.embed_queries([sys.argv[2]], dtype="int8")
    for hit in table.search(query.astype(np.float16)).distance_type("cosine").limit(3).to_list():
        print(f"{1 - hit['_distance']:.3f}  {hit['document']}  {hit['text']}")
