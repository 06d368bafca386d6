"""What every suite needs: pinned tools, throwaway brokers, and a way to report."""
