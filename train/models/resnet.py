"""3D ResNet-50 and -101, from torchvision's blocks."""

from torch import nn

_LAYERS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


def resnet3d(name: str, channels: int, classes: int) -> nn.Module:
    from torchvision.models.video import resnet  # Importing torchvision takes a second that other models need not pay.

    def stem() -> nn.Module:
        convolution = nn.Conv3d(channels, 64, 7, (1, 2, 2), 3, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm3d(64), nn.ReLU(inplace=True), nn.MaxPool3d(3, 2, 1))

    return resnet.VideoResNet(resnet.Bottleneck, [resnet.Conv3DSimple] * 4, _LAYERS[name], stem, num_classes=classes)
