// The seed of a training step is `train.seed` times this, plus `train.steps`. It spreads the runs
// of different seeds far apart. `ampc train` needs it too, to keep a step for replay.
#ifndef AMPC_TRAINING_SEED_H
#define AMPC_TRAINING_SEED_H

#define SEED_SPACING 0x4f1bbcdcbfa53e0b

#endif
