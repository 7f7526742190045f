"""The networks. Backbones take (B, C, T, H, W); classifiers take a batch's outputs."""
