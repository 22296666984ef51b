# Any network that takes an image. Its outputs are not read, so it can be timed and not scored.
name: bare
input: {divisor: 255}
