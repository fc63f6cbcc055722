// The list of runs. The server draws all of it, and the page keeps it current.

function runsPage() {
  let hadProblem = false;

  function followJob() {
    const hasProblem = Boolean($("job-status").querySelector(".problem"));
    if (hasProblem && !hadProblem) $("job-details").open = true;
    hadProblem = hasProblem;
    if ($("run-all")) $("run-all").disabled = Boolean($("stop"));
  }

  async function refresh() {
    adopt(await request(location.href), "run-count", "job-status", "job-stop", "job-output", "history");
    followJob();
  }

  $("run-all")?.addEventListener("click", () => startRun());
  $("job").onclick = async ({ target }) => {
    if (target.id === "stop") await write("stop_run");
  };
  followJob();
  poll(refresh, 1000);
}

if (document.body.dataset.view === "runs") runsPage();
