"""Reading a log: from paths and a query to validated batches of rows."""
