"""Training in OpenNMT-py and Eole with our sampler in place of SentencePiece's. Internal.

Neither toolkit has plug-ins. `onmt` and `eole` are programs that swap in a subclass of the
toolkit's tokenizer transforms and then start its training command. They do the swap on import,
because the toolkits spawn workers, which import the main module again.
"""
