"""All that knows Dask's tables. It is imported only when one is given."""
