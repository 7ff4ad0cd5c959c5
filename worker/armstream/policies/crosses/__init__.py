"""The regression behind `squarecb`: a context's features crossed with an arm's, and its name."""
