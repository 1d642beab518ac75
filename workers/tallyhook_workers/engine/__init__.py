"""The one mechanism behind every lane: claim, lease, retry, give up."""
