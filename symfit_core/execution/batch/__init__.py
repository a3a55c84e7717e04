"""One model fitted to many curves.

A `Source` cuts the user's data into curves, and a `Job` adds the options. Curves of one length form
a `Block`, which a `BatchEstimator` fits in the compiled loops of an `Engine`. Any curve that those
leave gets a single fit. All write into one `Outputs`.
"""
