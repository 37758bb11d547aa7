import onnxruntime
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000)
settings.load_profile("seeded")

# Many tests provoke errors, which onnxruntime would log and queue as telemetry besides raising.
onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)
