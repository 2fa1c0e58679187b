"""Local updates of a result, one per corrective stroke."""
