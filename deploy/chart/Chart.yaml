apiVersion: v2
name: clusterd
description: A fault manager for distributed training, with its node agents.
type: application
version: 0.2.0
appVersion: 0.2.0
