"""Four hinged appliances on the Panda's table: our own counterparts of the paper's RLBench tasks."""
