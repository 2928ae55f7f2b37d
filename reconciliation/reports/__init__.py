"""The report of effects and disputes, which the portal, its CSV export and the API share."""
