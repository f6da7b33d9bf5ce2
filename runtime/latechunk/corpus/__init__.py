"""Files of documents in, a Parquet file of chunk vectors out."""
