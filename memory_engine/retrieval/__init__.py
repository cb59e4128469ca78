"""The search pipeline: query parser, candidates, features, ranker, boosts and threshold."""
