"""Reading and typing tables.

`sources.open_table` turns a file or a data frame into batches of cells. For training,
`dataset_reader` infers the column types and builds a `Dataset` with its `Schema`. For prediction,
`schema_reader` converts other tables with that schema.
"""
