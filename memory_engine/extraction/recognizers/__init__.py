"""Value recognizers. Each takes width-normalized text and returns spans."""
