from .deployment import deployments as deployments
from .pipeline import Config as Config
from .pipeline import run as run
from .pipeline import score as score
from .pipeline import train as train
from .project_flow import run_project as run_project
