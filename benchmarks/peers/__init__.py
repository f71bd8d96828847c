"""Each objective as people train it without fewlabel. Only the encoders' shapes come from here."""
