"""Reading a suite, and preparing the data and the network of each benchmark."""
