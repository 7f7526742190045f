"""Camera motion, in three stages: features, their matches, and the homography that fits those."""
