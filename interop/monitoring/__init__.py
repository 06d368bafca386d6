"""Monitoring and provisioning tools, and the dashboard and alerts in packaging/."""
