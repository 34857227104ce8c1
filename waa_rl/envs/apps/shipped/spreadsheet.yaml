title: LibreOffice Calc
command: /usr/lib/libreoffice/program/soffice.bin --norestore --nologo --calc
packages:
  libreoffice-calc: lib/libreoffice/program/libsclo.so
  libreoffice-gtk3: lib/libreoffice/program/libvclplug_gtk3lo.so
opens:
  .xlsx: application/vnd.openxmlformats-officedocument.spreadsheetml.sheet
  .csv: text/csv
windows: {}
profile:
  # This turns off the greetings, and whatever would change or mark typed text. With no stored size, a window fills the screen.
  .config/libreoffice/4/user/registrymodifications.xcu: |
    <oor:items xmlns:oor="http://openoffice.org/2001/registry">
    <item oor:path="/org.openoffice.Office.Common/Misc"><prop oor:name="ShowTipOfTheDay"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Common/Misc"><prop oor:name="FirstRun"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Common/Misc"><prop oor:name="UseLocking"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Common/Save/Document"><prop oor:name="WarnAlienFormat"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Recovery/AutoSave"><prop oor:name="Enabled"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Recovery/RecoveryInfo"><prop oor:name="Enabled"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Setup/Office"><prop oor:name="ooSetupInstCompleted"><value>true</value></prop></item>
    <item oor:path="/org.openoffice.Setup/Product"><prop oor:name="ooSetupLastVersion"><value>99.9</value></prop></item>
    <item oor:path="/org.openoffice.Office.UI.Infobar/Enabled"><prop oor:name="Donate"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.UI.Infobar/Enabled"><prop oor:name="GetInvolved"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Setup/Office/Factories/org.openoffice.Setup:Factory['com.sun.star.sheet.SpreadsheetDocument']"><prop oor:name="ooSetupFactoryWindowAttributes"><value>$x,$y,$width,$height;1;0,0,0,0;</value></prop></item>
    <item oor:path="/org.openoffice.Setup/Office/Factories/org.openoffice.Setup:Factory['com.sun.star.text.TextDocument']"><prop oor:name="ooSetupFactoryWindowAttributes"><value>$x,$y,$width,$height;1;0,0,0,0;</value></prop></item>
    <item oor:path="/org.openoffice.Office.Calc/Input"><prop oor:name="AutoInput"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Common/AutoCorrect"><prop oor:name="CapitalAtStartSentence"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Common/AutoCorrect"><prop oor:name="ReplaceDoubleQuote"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Writer/AutoFunction/Format/ByInput"><prop oor:name="Enable"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Writer/AutoFunction/Completion"><prop oor:name="Enable"><value>false</value></prop></item>
    <item oor:path="/org.openoffice.Office.Linguistic/SpellChecking"><prop oor:name="IsSpellAuto"><value>false</value></prop></item>
    </oor:items>
learn_noise: false
noise:
  paths:
    - .config/libreoffice
  settings:
    .config/libreoffice/4/user/registrymodifications.xcu:
      defaults: libreoffice
      # The rest holds recent files, the places of windows, toolbars and side panes, and the last entries of dialogs.
      only:
        - org.openoffice.Office.Calc/Calculate
        - org.openoffice.Office.Calc/Content
        - org.openoffice.Office.Calc/Grid/Option
        - org.openoffice.Office.Calc/Input
        - org.openoffice.Office.Calc/Layout/Line
        - org.openoffice.Office.Calc/Layout/Window
        - org.openoffice.Office.Writer/AutoFunction
        - org.openoffice.Office.Writer/Content
        - org.openoffice.Office.Writer/Cursor
        - org.openoffice.Office.Writer/Grid/Option
        - org.openoffice.Office.Writer/Layout/Line
        - org.openoffice.Office.Writer/Layout/Window/*Ruler*
        - org.openoffice.Office.Common/Accessibility
        - org.openoffice.Office.Common/AutoCorrect
        - org.openoffice.Office.Common/Help
        - org.openoffice.Office.Common/Misc/ShowTipOfTheDay
        - org.openoffice.Office.Common/Misc/Symbol*
        - org.openoffice.Office.Common/Save
        - org.openoffice.Office.Common/Security
        - org.openoffice.Office.Linguistic/SpellChecking
        - org.openoffice.Office.Recovery/AutoSave
        - org.openoffice.Office.UI.ToolbarMode/ActiveWriter
        - org.openoffice.Office.UI.ToolbarMode/ActiveCalc
        - org.openoffice.UserProfile
      noise:
        - org.openoffice.Office.Calc/Input/LastFunctions
