const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = vscode.workspace.getConfiguration("dslc").get("path");
  client = new LanguageClient("dslc", { command, args: ["lsp"] }, { documentSelector: [{ language: "dslc" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
