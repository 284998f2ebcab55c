"""`daliload.DataLoader`: torch's samplers, items and workers in front of the engine's pipeline.

The words of this package, in the order of a batch's way:

    Batch     one of the sampler's batches. Its `Request` has the indices, and for each a key to draw from.
    Load      one or more batches that go through a worker and the pipeline together. It is the engine's step.
    row       an item's place in a load. A seat is a row, and the number of one of that item's images.
    Line      stands in an item for an image that DALI is to make. Collating joins them into `Lines`.
    Outcome   what a worker has made of one batch: its content, or its error.
    Parcel    a load's plan, with its outcomes, on its way from a worker.
"""
