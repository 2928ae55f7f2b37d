"""The support desk: notes, assignments, bulk verification and overdue alerts."""
