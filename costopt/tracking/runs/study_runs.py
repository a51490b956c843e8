"""The runs that one study has in MLflow: finding them, creating them, and discarding duplicates."""

from mlflow.entities import Run, ViewType

from costopt.tracking.publisher import Publisher
from costopt.tracking.runs import run_data

# MLflow's default of 1,000 runs in a reply could take so long that the server would count as dead.
_PAGE = 250


class StudyRuns:
    """A study's parent run and child runs, as MLflow had them at the last `read`, with those created since.

    Runs are found by the study's key in their tags, so one whose id was lost in a crash is found all the same. The
    methods make requests, so they belong in a publisher's task.
    """

    def __init__(self, publisher: Publisher, key: str, study_name: str, title: str) -> None:
        self._publisher = publisher
        self._key = key
        self._study_name = study_name
        self._title = title
        self._runs: list[Run] = []
        self._parent: Run | None = None
        self.former_parent_ids: list[str] = []  # Every parent that the last read found, present or deleted.

    @property
    def has_parent(self) -> bool:
        return self._parent is not None

    @property
    def parent(self) -> Run:
        assert self._parent is not None, "The runs must be read first."
        return self._parent

    @property
    def parent_id(self) -> str:
        return self.parent.info.run_id

    def read(self) -> None:
        """Fetch the study's runs, and see to it that there is exactly one parent. Of several, the earliest stays."""
        all_runs = self._search()
        self._runs = [run for run in all_runs if run.info.lifecycle_stage == "active"]
        self.former_parent_ids = [run.info.run_id for run in all_runs if run.data.tags[run_data.KIND] == "study"]
        parents = sorted(self.of_kind("study"), key=lambda run: (run.info.start_time, run.info.run_id))
        for duplicate in parents[1:]:
            self.discard(duplicate)
        self._parent = parents[0] if parents else self._create_parent()

    def of_kind(self, kind: str) -> list[Run]:
        return [run for run in self._runs if run.data.tags[run_data.KIND] == kind]

    def create_child(self, kind: str, name: str, tags: dict[str, str], start_time: int | None = None) -> Run:
        return self._create(kind, name, self.parent_id, tags, start_time)

    def adopt(self, run: Run) -> None:
        """Put a child run under the present parent. The one that it was created under may have been deleted."""
        if run.data.tags.get(run_data.PARENT) != self.parent_id:
            self._publisher.request().set_tag(run.info.run_id, run_data.PARENT, self.parent_id)

    def discard(self, run: Run) -> None:
        """End a duplicate run, and delete it."""
        self._publisher.request().set_terminated(run.info.run_id, "KILLED")
        self._publisher.request().delete_run(run.info.run_id)
        self._runs.remove(run)

    def _search(self) -> list[Run]:
        """Every run that has the study's key, deleted ones too."""
        experiment_ids = [self._publisher.experiment_id()]
        query = f"tags.`{run_data.STUDY_KEY}` = '{self._key}'"
        # A page is an offset into the runs, so one that another worker adds meanwhile makes a run appear twice.
        run_by_id: dict[str, Run] = {}
        token = None
        while True:
            page = self._publisher.request().search_runs(experiment_ids, query, ViewType.ALL, _PAGE, page_token=token)
            run_by_id |= {run.info.run_id: run for run in page}
            token = page.token
            if not token:
                return list(run_by_id.values())

    def _create_parent(self) -> Run:
        destination = self._publisher.destination
        name = destination.run_name if destination.run_name else self._title
        tags = {**destination.tags, run_data.STUDY_NAME: self._study_name}
        return self._create("study", name, destination.outer_run_id, tags, start_time=None)

    def _create(self, kind: str, name: str, under: str | None, tags: dict[str, str], start_time: int | None) -> Run:
        """Create a run that has the study's key, nested in the run whose id is `under`."""
        all_tags = tags | {run_data.KIND: kind, run_data.STUDY_KEY: self._key}
        if under:
            all_tags[run_data.PARENT] = under
        experiment_id = self._publisher.experiment_id()
        run = self._publisher.request().create_run(
            experiment_id, start_time, all_tags, name[: run_data.LONGEST_RUN_NAME]
        )
        self._runs.append(run)
        return run
