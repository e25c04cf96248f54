"""One module per family of architectures. Importing a module registers its entries."""
