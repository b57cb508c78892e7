// Runs twice: as a step of Understudy's action, which only registers the second run, and at the end of the job.

const { execFileSync } = require("node:child_process");
const { appendFileSync } = require("node:fs");

if (process.env.STATE_registered) {
  execFileSync("bash", [`${__dirname}/../summary.sh`], { stdio: "inherit" });
} else {
  appendFileSync(process.env.GITHUB_STATE, "registered=true\n");
}
