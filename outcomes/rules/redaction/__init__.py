"""Pure rules of redaction: which fields it covers, finding the same text, and its statement."""
