"""How torchvision's and Kornia's transforms run in a loader. `adapters` is the way in."""
