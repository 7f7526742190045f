"""Speed beside the peers, with outputs checked."""
