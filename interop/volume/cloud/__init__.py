"""The volume service under unmodified Keystone, Glance, Placement and Nova."""
