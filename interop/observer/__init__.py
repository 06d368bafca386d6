"""The observer, judged by faults that real oslo.messaging is made to suffer."""
