"""Files -> text or records -> vocabulary -> cached ids -> splits -> batches."""
