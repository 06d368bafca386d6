"""The oslo.messaging driver `arneb`, in the places and the troubles that services meet."""
