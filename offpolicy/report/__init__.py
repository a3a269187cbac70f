"""Results as people see them: in words, in plots and as an HTML page.

All of it reads only a result's tables and figures, and so lies below the classes that offer it.
"""
