"""Everything on disk: cached results, shards, scores and published outputs."""
