"""The steps from a uint8 image to a network's input. One description drives evaluation and every export."""
