"""The cluster's half of MindCluster's slow-node and slow-network detection. NodeD is the other."""
