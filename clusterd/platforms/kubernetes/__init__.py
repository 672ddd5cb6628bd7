"""The Kubernetes platform: watches become events, and effects become writes."""
