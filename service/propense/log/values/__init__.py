"""Reading one kind of value from a log's column, however it is typed or spelled."""
