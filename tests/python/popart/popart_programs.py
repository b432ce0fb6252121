"""Short ways to make and run PopART sessions."""

import numpy as np

import popart

GRADIENT = popart.reservedGradientPrefix()


def floats(*shape):
    return np.random.uniform(0.25, 1, shape).astype(np.float32)


def options_with(**settings):
    options = popart.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    return options


def session_of(builder, anchors, loss=None, optimizer=None, batches=1, **settings):
    """A prepared session; with a loss, one that trains."""
    model = builder.getModelProto() if isinstance(builder, popart.Builder) else builder
    flow = popart.DataFlow(batches, anchors)
    shared = {
        "deviceInfo": popart.DeviceManager().createCpuDevice(),
        "userOptions": options_with(**settings),
    }
    if loss is None:
        session = popart.InferenceSession(model, flow, **shared)
    else:
        session = popart.TrainingSession(
            model, flow, loss, optimizer or popart.ConstSGD(0.5), **shared
        )
    session.prepareDevice()
    session.weightsFromHost()
    return session


def step(session, feeds=None):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(feeds or {}, anchors))
    return anchors


def host_weight(session, id):
    info = session.getInfo(id)
    weight = np.empty(info.shape(), info.data_type_lcase())
    session.readWeights(popart.PyWeightsIO({id: weight}))
    return weight


def total(builder, id):
    return builder.aiGraphcore.identityloss([id], popart.ReductionType.Sum)


def linear_model(weight):
    """The builder and the ids of x, w and sum(w * x), so that w's gradient is x."""
    b = popart.Builder()
    x = b.addInputTensor(popart.TensorInfo(weight), "x")
    w = b.addInitializedInputTensor(weight, "w")
    return b, x, w, total(b, b.aiOnnx.mul([x, w]))
