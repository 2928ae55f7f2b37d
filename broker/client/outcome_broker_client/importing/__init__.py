"""`outcome-broker-client import`: load the rows of a CSV file or a workbook as outcomes."""
