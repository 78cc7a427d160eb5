"""`positions attribution`: the effects over a range of days, as a table, a page or a workbook."""
