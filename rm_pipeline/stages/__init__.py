"""One module per asset: typed inputs in, a typed artifact out."""
