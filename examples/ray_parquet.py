"""Parquet to Parquet on a Ray cluster: python examples/ray_parquet.py MODEL INPUT OUTPUT_FOLDER [--gpus 1]"""

import argparse

import ray

from latechunk.integrations.ray import EmbedChunks


def embed(model, source, output, workers=2, threads=1, gpus=0, stage=EmbedChunks):
    """`model` is a hub name, or a bundle folder that every machine can read."""
    ray.data.read_parquet(source).map_batches(
        stage,
        fn_constructor_kwargs={"model": model, "threads": threads, "dtype": "int8"},
        batch_format="pyarrow",
        batch_size=64,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        num_gpus=gpus,
    ).write_parquet(output, mode=ray.data.SaveMode.ERROR)  # adding to an old output would repeat its rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "source", "output"):
        parser.add_argument(name)
    for name, default in (("--workers", 2), ("--threads", 1), ("--gpus", 0)):
        parser.add_argument(name, type=int, default=default)
    embed(**vars(parser.parse_args()))
