"""`--oracle`: the ranks record their tensors, then a single process is compared with them."""
